version: "2"

run:
  timeout: 30m
  build-tags: [grpcnotrace, upgrade]

formatters:
  enable: [gofmt, goimports, golines]
  settings:
    golines:
      max-len: 120
      tab-len: 4
      reformat-tags: false
    goimports:
      local-prefixes: [github.com/osc-ccm/osc-ccm]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - godox
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      # These methods are documented once, on the interface plan.Change.
      - {path: ^internal/change/, linters: [revive], text: 'exported method \w+\.(Kind|Resource) should have comment'}
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        product:
          files: ["**/cmd/**", "**/pkg/**", "**/internal/**", "!$test"]
          deny:
            - {pkg: github.com/osc-ccm/osc-ccm/tests, desc: the product never imports test code}
            - {pkg: github.com/osc-ccm/osc-ccm/tools, desc: the product never imports a tool}
            - {pkg: sigs.k8s.io/controller-runtime, desc: it is there for envtest alone}
        simulator:
          files: ["**/tests/simulator/**"]
          list-mode: lax
          allow: [github.com/osc-ccm/osc-ccm/tests/simulator, github.com/osc-ccm/osc-ccm/tests/testcerts]
          deny:
            - {pkg: github.com/osc-ccm/osc-ccm, desc: "the simulator judges the product, so it shares no code with it"}
        stages:
          files: ["**/pkg/loadbalancer/model/**", "**/pkg/loadbalancer/resolve/**", "**/pkg/loadbalancer/diff/**", "**/pkg/loadbalancer/drift/**"]
          deny:
            - {pkg: k8s.io/api/, desc: only the build stage reads Kubernetes objects}
            - {pkg: k8s.io/client-go, desc: a pure stage makes no call}
