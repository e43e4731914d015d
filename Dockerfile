# The small serving install: `predict` and `serve` for the default model. See docs/serving.md.
#   docker build --tag gramshard-serve .
#   docker run --rm --publish 127.0.0.1:8000:8000 --volume "$PWD/model:/model:ro" gramshard-serve
FROM python:3.11-slim AS build
ENV PIP_NO_CACHE_DIR=1
RUN python -m venv /opt/gramshard
WORKDIR /source
COPY constraints.txt ./
COPY requirements requirements
RUN /opt/gramshard/bin/pip install -c constraints.txt -r requirements/predict.txt -r requirements/serve.txt
COPY . .
RUN /opt/gramshard/bin/pip install --no-deps .

FROM python:3.11-slim
COPY --from=build /opt/gramshard /opt/gramshard
ENV PATH=/opt/gramshard/bin:$PATH NUMBA_CACHE_DIR=/tmp/numba
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["gramshard", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
