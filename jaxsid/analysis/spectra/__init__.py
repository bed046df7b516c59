"""The frequency response that the records show by themselves."""
