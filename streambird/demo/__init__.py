"""Made-up page views, for `streambird demo`."""
