version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package
      path: wakeq
      value: wakeq.invalid/wakeq/wakeqv1;wakeqv1
inputs:
  - directory: ../../proto
plugins:
  - local: [go, run, google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12]
    out: wakeqv1
    opt: module=wakeq.invalid/wakeq/wakeqv1
  - local: [go, run, google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2]
    out: wakeqv1
    opt: module=wakeq.invalid/wakeq/wakeqv1
