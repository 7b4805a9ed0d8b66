version: "2"
linters:
  enable:
    - errorlint
    - revive
    - unconvert
    - unparam
  settings:
    govet:
      # With these, it has every check of go vet.
      enable: [hostport, waitgroup]
  exclusions:
    rules:
      # Helpers in tests often take a value that every caller happens to share.
      - path: _test\.go
        linters: [unparam]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
