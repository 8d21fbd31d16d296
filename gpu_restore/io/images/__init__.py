"""Images and masks, read by window; and OME-Zarr, written by chunk."""
