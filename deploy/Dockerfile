# Bookworm's pg_dump, which `rankwatch backup` runs, is of PostgreSQL 15, as in docker-compose.yml.
FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends postgresql-client \
    && rm -r /var/lib/apt/lists/*
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && rm -r /source \
    && useradd --create-home rankwatch
USER rankwatch
WORKDIR /home/rankwatch
EXPOSE 8000
CMD ["rankwatch", "serve", "--host", "0.0.0.0"]
