# See docs/how-to/cluster.md. This file has not been run yet.
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /src/
COPY materializer /src/materializer
COPY pytest_materializer /src/pytest_materializer
RUN pip install --no-cache-dir '/src[sakey]'

USER 10001
# Mount the settings and the definitions here.
WORKDIR /etc/materializer
ENV MATERIALIZER_HEALTH=0.0.0.0:7312
# Metrics, if metrics.enabled is set; then /livez and /readyz.
EXPOSE 7311 7312

# No shell in between, so that SIGTERM reaches the process and it hands its jobs over.
ENTRYPOINT ["materializer"]
CMD ["run", "--cluster", "-c", "config.toml"]
