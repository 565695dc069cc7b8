"""Every ACCELENV_* variable that users meet. The reference in the docs is generated from these tables."""

# A flag wins over its variable, and a variable over a project's or a profile's setting.
SETTINGS = {
    "ACCELENV_HOME": "The folder for environments, caches and job records.",
    "ACCELENV_QUOTA": "The most that the home may hold, as in `20G,100000 files`, where no quota tool tells.",
    "ACCELENV_SITE": "A read-only site store, whose environments are used instead of installing your own.",
    "ACCELENV_PROJECT": "The project's folder, wherever the command runs. `none` ignores any project.",
    "ACCELENV_ENVS": "A folder of targets to use instead of accelenv's own.",
    "ACCELENV_VERBOSE": "Set to 1 for the effect of `--verbose`.",
    "ACCELENV_QUIET": "Set to 1 for the effect of `--quiet`.",
    "ACCELENV_DEVICE": "The default of `--device`.",
    "ACCELENV_BACKEND": "The default of `--backend`.",
    "ACCELENV_CA_BUNDLE": "A PEM file of certificate authorities to trust for mirrors and registries.",
    "ACCELENV_STALL_SECONDS": "How long a download may stand still before it is tried again. By default 20.",
    "ACCELENV_INDEX_<NAME>": "The address of a mirror of a vendor's index, as in `ACCELENV_INDEX_PYTORCH_XPU`.",
    "ACCELENV_ENGINE": "The container engine: `docker` or `podman`.",
    "ACCELENV_BASE_IMAGE": "The Debian or Ubuntu image that builds start from.",
    "ACCELENV_BUILD_NETWORK": "The network of image builds, such as `host`.",
    "ACCELENV_APT_SOURCES": "A sources.list for image builds.",
    "ACCELENV_RUN_NETWORK": "The network of `run --image`.",
    "ACCELENV_RENDER_GID": "The id of the host's `render` group, for an Intel GPU in a dev container.",
    "ACCELENV_REGISTRY": "The repository to push images to and pull them from, such as `ghcr.io/team/accelenv`.",
    "ACCELENV_SIGNING_KEY": "The cosign key with which `push` signs.",
    "ACCELENV_VERIFY_KEY": "The public cosign key that a pulled image must be signed with.",
    "ACCELENV_VERIFY_IDENTITY": "The GitHub workflow that a pulled image must be signed by.",
    "ACCELENV_PROFILES": "The file of cluster profiles. By default `~/.config/accelenv/profiles.toml`.",
    "ACCELENV_PROFILE": "The default of `submit --profile`.",
    "ACCELENV_SCHEDULER": "The default of `submit --scheduler`.",
    "ACCELENV_QUEUE": "The default of `submit --queue`.",
    "ACCELENV_ACCOUNT": "The default of `submit --account`.",
}

SET_FOR_PROGRAMS = {
    "ACCELENV_DEVICE": "The kind of device that was chosen with `--device`, by a job or by `simulate`.",
    "ACCELENV_ACTIVATION": "After `shell` or `activate`, what they changed, so that it can be undone.",
    "ACCELENV_ARRAY_INDEX": "In an array job, this task's index.",
    "ACCELENV_RESTARTS": "In a job with `--resume`, how often it has been queued again.",
    "ACCELENV_STOP_FILE": "In a job with `--resume`, a file that appears when it is time to save.",
    "ACCELENV_PAUSE_FILE": "In a job with `--resume`, the file that the program makes once it has saved.",
    "ACCELENV_SIMULATION": "Under `simulate`, the simulator's settings as JSON.",
}
