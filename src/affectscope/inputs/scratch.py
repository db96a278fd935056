from affectscope.inputs.records import scratch_database

__all__ = ["scratch_database"]
