"""The functions that `oml_analysis` exports."""
