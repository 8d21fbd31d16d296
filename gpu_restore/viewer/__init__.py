"""`gpu-restore view`: a local server, and its page, to check and correct gates on the tissue."""
