"""pytest loads this before any test, in whichever folder, and the tests' processes inherit what it sets."""

import os

# Both libraries report their use over the network, unless these are set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# Tests start interpreters in other folders, which have to find the same package.
if "PYTHONPATH" in os.environ:
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep)))
