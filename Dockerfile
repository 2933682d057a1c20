# Not built by the project's tests, which run without a Docker engine.
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE requirements.txt /source/
COPY src /source/src
RUN pip install --no-cache-dir --requirement /source/requirements.txt /source \
    && rm -r /source \
    && useradd --create-home bahi \
    && install -d -o bahi -m 700 /data

USER bahi
ENV BAHI_DATA=/data BAHI_HOST=0.0.0.0
VOLUME /data
EXPOSE 8470
HEALTHCHECK CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8470/healthz').raise_for_status()"]
ENTRYPOINT ["bahi"]
CMD ["serve"]
