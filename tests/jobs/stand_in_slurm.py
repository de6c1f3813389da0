"""sbatch, squeue, scancel, sacct and scontrol of a site with several clusters. No job ever runs.

The site is the JSON file that `$STAND_IN_SITE` names. The first argument is the command.
"""

import argparse
import getpass
import json
import os
import re
import sys
from pathlib import Path

file = Path(os.environ["STAND_IN_SITE"])
site = json.loads(file.read_text())
command = sys.argv[1]
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("-M", "--clusters", default=os.environ.get("SLURM_CLUSTERS", site["home"]))
parser.add_argument("--name", default="")
parser.add_argument("--user")
options, rest = parser.parse_known_args(sys.argv[2:])
site["calls"].append(sys.argv[1:])

if command == "sbatch":
    script = dict(re.findall(r"#SBATCH --([\w-]+)=(.*)", Path(rest[-1]).read_text()))
    # Of several, the last has room soonest.
    cluster = script.get("clusters", options.clusters).split(",")[-1]
    # Each cluster counts its own jobs, so ids collide.
    job_id = str(100 + sum(job["cluster"] == cluster for job in site["jobs"]))
    job = {"cluster": cluster, "id": job_id, "name": script["job-name"], "state": "PENDING"}
    job["array"] = f"_[{script['array']}]" if "array" in script else ""
    site["jobs"].append(job | {"user": getpass.getuser(), "after": script.get("dependency")})
    print(f"Submitted batch job {job_id}" + f" on cluster {cluster}" * ("clusters" in script))
elif command == "squeue" and "--noheader" not in rest:
    print("JOBID|STATE|REASON|NAME")
elif command == "scontrol":
    print(f"ClusterName = {options.clusters}\nPrivateData = {site['private']}")
for job in site["jobs"]:
    if job["cluster"] not in options.clusters.split(","):
        continue
    is_hidden = site["private"] == "jobs" and job["user"] != getpass.getuser()
    is_asked = job["name"] in options.name.split(",") and options.user in (None, job["user"])
    if command == "squeue" and is_asked and not is_hidden:
        print(f"{job['id']}{job['array']}|{job['state']}|Priority|{job['name']}")
    if command == "scancel" and job["id"] in rest:
        job["state"] = "CANCELLED"
file.write_text(json.dumps(site))
