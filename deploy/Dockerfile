# The image is the static binary and nothing else. Build it in an unpacked Linux release archive:
#
#     docker build -f deploy/Dockerfile -t dlnode .

# With no shell, this is how a directory comes to have an owner.
FROM scratch AS empty
WORKDIR /data

FROM scratch
COPY --from=empty --chown=65532:65532 /data /var/lib/dlnode
COPY dlnode /dlnode
USER 65532:65532
VOLUME /var/lib/dlnode
# Clients; the other members; metrics, health checks and the console.
EXPOSE 10911 40911 8080
ENTRYPOINT ["/dlnode"]
CMD ["--store=/var/lib/dlnode/store", "--listen=0.0.0.0:10911", "--advertise=127.0.0.1:10911", "--http=:8080"]
