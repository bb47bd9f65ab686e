"""The jobs and the made-up page views behind `streambird demo`."""
