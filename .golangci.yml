version: "2"

run:
  timeout: 5m
  build-tags: [failpoints, citools]

linters:
  default: standard
  enable:
    - bodyclose # a leaked reply holds an upstream connection
    - copyloopvar
    - durationcheck
    - errorlint # errors are classified by type, so wrapping must not hide it
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errorlint:
      errorf: false # %v deliberately ends a chain
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    # Close and printing. Where a Close matters, an fsync before it has already reported.
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
