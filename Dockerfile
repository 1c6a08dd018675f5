# A drop-in for the image tensorflow/serving: the same ports, variables and arguments.
FROM rust:1.94-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo build --locked --release -p ferroflow-cli

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/ferroflow /usr/bin/ferroflow
COPY scripts/tf_serving_entrypoint.sh /usr/bin/
RUN ln -s ferroflow /usr/bin/tensorflow_model_server && mkdir /models
ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
