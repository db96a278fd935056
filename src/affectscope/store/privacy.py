from affectscope.core.privacy import Privacy, days_ago, prompt_hash

__all__ = ["Privacy", "days_ago", "prompt_hash"]
