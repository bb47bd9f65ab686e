"""Web analytics from an Apache or nginx access log.

streambird run jobs/access_log.py access.log --table paths --top 10
streambird run jobs/access_log.py access.log --table popularity --item /favicon.ico
streambird run jobs/access_log.py access.log --table addresses --item 66.249.73.135
"""

import streambird as sb

job = sb.Job("access_log")
requests = job.source("requests", sb.Request, time="time")

requests.sum_by_key(
    "paths",
    key="path",
    every="1h",
    values={"hits": sb.Count(), "bytes": sb.Sum("bytes"), "visitors": sb.HyperLogLog("ip")},
)
requests.sum_by_key("popularity", values={"paths": sb.CountMin("path")})
requests.sum_by_key("addresses", values={"seen": sb.Bloom("ip")})
