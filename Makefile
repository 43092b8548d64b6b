# Only test-aws has the user's credentials. No other target may reach AWS, and none reports to anyone.
ifneq ($(MAKECMDGOALS),test-aws)
export AWS_ACCESS_KEY_ID := local
export AWS_SECRET_ACCESS_KEY := local
export AWS_EC2_METADATA_DISABLED := true
unexport AWS_PROFILE AWS_SESSION_TOKEN
endif
export CDK_DISABLE_CLI_TELEMETRY := true
export CDK_DISABLE_VERSION_CHECK := 1

LINT_VERSION := v2.16.0
LINT := .tools/golangci-lint-$(LINT_VERSION)
FUZZTIME := 30s

.PHONY: demo test test-aws require-node install-postgres install-chromium lint simulate fuzz bench crosscheck dist

demo: ## Run the example shop on this machine, under faults
	@go run ./integration/demo

test: require-node install-postgres install-chromium lint ## Lint, then run every test with the race detector
	go test -race -timeout 40m ./...

test-aws: require-node ## Deploy to your AWS account after a confirmation, run the checks, and destroy the deployment
	$(if $(filter-out $@,$(MAKECMDGOALS)),$(error test-aws uses your AWS credentials, so it must be the only target))
	@integration/account/run

require-node:
	@node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)' || { echo "The CDK tests need Node.js 26 or later on PATH." >&2; exit 1; }

# Root runs the server as nobody, who cannot read a checkout under /root. Then .tools has a link to the installation.
install-postgres: ## Install PostgreSQL in .tools, unless the tests can find its server programs
	@for directory in .tools/postgres/bin "$$(pg_config --bindir 2>/dev/null)" /usr/lib/postgresql/*/bin; do \
		if [ -x "$$directory/initdb" ]; then exit 0; fi; \
	done; \
	prefix="$(CURDIR)/.tools/postgres"; \
	if [ "$$(id -u)" = 0 ] && ! /sbin/runuser -u nobody -- test -x "$(CURDIR)"; then \
		parent=$$(mktemp -d /var/tmp/dynabox-tools.XXXXXX) && chmod 755 "$$parent" && mkdir -p .tools && \
			ln -sfn "$$parent/postgres" "$$prefix" && prefix="$$parent/postgres"; \
	fi; \
	umask 022; micromamba create --yes --quiet --prefix "$$prefix" --override-channels --channel conda-forge postgresql=18 || \
		{ echo "The PostgreSQL tests need a server. Install micromamba, or the package postgresql so that pg_config is on PATH." >&2; exit 1; }

install-chromium: ## Install Debian's Chromium, unless the console's tests can find a browser
	@for name in chromium chromium-browser google-chrome; do if command -v $$name >/dev/null; then exit 0; fi; done; \
	apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium >/dev/null || \
		{ echo "The console's tests need chromium or google-chrome on PATH." >&2; exit 1; }

lint: $(LINT)
	go build -ldflags=-s ./...
	go vet ./...
	$(LINT) run ./...

$(LINT):
	GOBIN=$(CURDIR)/.tools go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv .tools/golangci-lint $@

simulate: ## Replay one seed (SEED=n), or run many (SEEDS=n)
	go test ./integration/simulation -run 'Simulation$$' -count=1 -v -timeout 0 $(if $(SEED),-seed=$(SEED)) $(if $(SEEDS),-seeds=$(SEEDS))

fuzz: ## Run each fuzz target for FUZZTIME
	@grep -rHoE --include='*_test.go' '^func Fuzz[A-Za-z]+' . | while IFS=': ' read -r file _ target; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x || exit 1; \
	done

bench: ## Time every interface against its baseline
	go run ./integration/bench $(BENCH)

crosscheck: ## Test against moto, the Lambda emulator, the CDK CLI and cfn-lint
	integration/crosscheck/run

dist: dist/relay.zip dist/sweeper.zip ## Build the functions for Terraform or SAM

dist/%.zip: FORCE
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build -trimpath -buildvcs=false -tags lambda.norpc -ldflags='-s -w' -o dist/$*/bootstrap ./functions/$*
	go run github.com/aws/aws-lambda-go/cmd/build-lambda-zip -o $@ dist/$*/bootstrap

FORCE:
