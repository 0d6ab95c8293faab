ARG BASE
FROM ${BASE}
WORKDIR /shop
COPY shop.py .
RUN python3 -m compileall -q .
USER nobody
CMD ["python3", "-m", "gunicorn", "--bind", ":8000", "--threads", "8", "shop:app"]
