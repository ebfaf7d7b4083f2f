FROM python:3.12.14-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY migrations migrations
COPY worker worker
RUN python -m venv /opt/bandit-worker \
    && /opt/bandit-worker/bin/pip install --no-cache-dir --constraint constraints.txt \
        '.[avro,protobuf,msk,serve]'

FROM python:3.12.14-slim-trixie
RUN useradd --uid 10001 --create-home bandit
COPY --from=build /opt/bandit-worker /opt/bandit-worker
# The default address, loopback, cannot be reached from outside a container.
ENV PATH=/opt/bandit-worker/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    BANDIT_METRICS__LISTEN=0.0.0.0:9464
# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 10001
WORKDIR /home/bandit
EXPOSE 9464 9465
CMD ["bandit-worker", "run"]
