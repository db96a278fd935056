from affectscope.inputs.layout import settings_in

__all__ = ["settings_in"]
