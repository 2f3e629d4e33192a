FROM python:3.13-slim AS build
COPY pyproject.toml README.md /src/
COPY reranker /src/reranker
RUN python -m venv /opt/reranker && /opt/reranker/bin/pip install --no-cache-dir '/src[aws]'

FROM python:3.13-slim
COPY --from=build /opt/reranker /opt/reranker
COPY reranker/example /example
RUN useradd --uid 10001 --create-home reranker
ENV PATH=/opt/reranker/bin:$PATH
USER 10001
WORKDIR /home/reranker
EXPOSE 9400
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9400/_health')"]
ENTRYPOINT ["reranker"]
CMD ["serve", "--host", "0.0.0.0", "--config", "reranker.toml"]
