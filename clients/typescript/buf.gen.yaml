version: v2
clean: true
inputs:
  - directory: ../../proto
plugins:
  - local: node_modules/.bin/protoc-gen-ts_proto
    out: src/gen
    strategy: all
    opt:
      - forceLong=bigint
      - importSuffix=.js
      - esModuleInterop=true
      - stringEnums=true
      - enumsAsLiterals=true
      - removeEnumPrefix=true
      - outputJsonMethods=false
      - useExactTypes=false
      - exportCommonSymbols=false
      - annotateFilesWithVersion=false
      - outputServices=grpc-js
      - outputServices=generic-definitions
      # Makes every duration in the API a number of milliseconds.
      - Mgoogle/protobuf/duration.proto=./../duration.js
