"""Every feature through every interface, in both precisions and at three sizes."""
