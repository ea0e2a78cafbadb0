# From the project's root: docker build -f deploy/Dockerfile -t streamminer:0.1.0 .
FROM python:3.15-slim AS base
# Kernels compiled for the builder's own processor would be compiled again on any other.
ENV PATH=/opt/streamminer/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    PYTHONUNBUFFERED=1

FROM base AS build
ARG EXTRAS=avro,msk,notify,postgres,protobuf
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY connectors connectors
COPY streamminer streamminer
RUN python -m venv /opt/streamminer \
    && /opt/streamminer/bin/pip install --no-cache-dir -c constraints.txt ".[${EXTRAS}]" \
    && streamminer compile

FROM base
RUN groupadd --gid 10001 streamminer \
    && useradd -l --uid 10001 --gid 10001 --create-home --home-dir /var/lib/streamminer streamminer
COPY --from=build /opt/streamminer /opt/streamminer
ENV XDG_STATE_HOME=/var/lib/streamminer
USER 10001:10001
WORKDIR /var/lib/streamminer
VOLUME /var/lib/streamminer
EXPOSE 8080
ENTRYPOINT ["streamminer"]
CMD ["--help"]
