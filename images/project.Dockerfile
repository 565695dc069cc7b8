# Appended to a target's Dockerfile, whose last stage is then called `target`: a project's own layer.
FROM target
USER 0:0
RUN --mount=type=bind,from=tools,source=/opt/installer,target=/opt/installer \
    --mount=type=bind,source=project,target=/project --mount=type=bind,source=images/steps,target=/steps \
    --mount=type=secret,id=ca --mount=type=secret,id=apt --mount=type=secret,id=pip \
    --mount=type=secret,id=condarc --mount=type=secret,id=vendor \
    sh /steps/project.sh TARGET
USER 1000:1000
