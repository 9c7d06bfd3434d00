# An image of the `lakecache` program. UNTESTED: it has never been built.
#
#   docker build --file deploy/Dockerfile --tag lakecache .
#   docker run --env-file secrets.env --volume lakecache:/cache --publish 9400:9400 --publish 9401:9401 lakecache
#
# It listens on every address, so it refuses to start unless secrets.env sets LAKECACHE_ACCESS_KEY_ID,
# LAKECACHE_SECRET_ACCESS_KEY and LAKECACHE_ADMIN_TOKEN. The origin's AWS_* variables go there too.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/lakecache-cli --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install --directory --owner 10001 --group 10001 --mode 700 /cache
COPY --from=build /installed/bin/lakecache /usr/local/bin/
USER 10001:10001
ENV LAKECACHE_DATACACHE_DISK_PATH=/cache
VOLUME /cache
EXPOSE 9400 9401
ENTRYPOINT ["lakecache"]
CMD ["serve", "--listen", "0.0.0.0:9400", "--admin-listen", "0.0.0.0:9401"]
