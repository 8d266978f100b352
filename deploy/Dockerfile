# From the repository's root: docker build -f deploy/Dockerfile -t sitegate .
FROM python:3.14-slim AS build
COPY . /source
RUN python -m venv /opt/sitegate \
    && /opt/sitegate/bin/pip install --no-cache-dir -c /source/constraints.txt /source

FROM python:3.14-slim
RUN install -d -m 0700 -o 10001 -g 10001 /data
COPY --from=build /opt/sitegate /opt/sitegate
ENV PATH=/opt/sitegate/bin:$PATH SITEGATE_DATA=/data SITEGATE_HOST=0.0.0.0 SITEGATE_PORT=8787
USER 10001:10001
VOLUME /data
EXPOSE 8787
HEALTHCHECK CMD ["python", "-c", "import os, urllib.request as web; web.urlopen('http://127.0.0.1:%s/healthz' % os.environ['SITEGATE_PORT'])"]
ENTRYPOINT ["sitegate"]
CMD ["serve"]
