"""The functions that `oml_runner` exports."""
