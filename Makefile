PREFIX ?= /usr/local

.PHONY: all install deb package aarch64 setup test lint bench soak mutants kernels nomad

all:
	cargo build --release --locked -p jobcell-cli

install:
	cargo install --locked --no-track --force --path crates/cli --root "$(DESTDIR)$(PREFIX)"

deb: all
	@tools/deb "$${CARGO_TARGET_DIR:-target}/release" "$${CARGO_TARGET_DIR:-target}/debian"

# The library, as a registry would get it.
package:
	cargo package --locked -p jobcell-core -p jobcell-sys -p jobcell

aarch64:
	@tools/check-aarch64

setup:
	@tools/setup

# For a part: make test IN="host v2" ONLY=oom
test: setup
	@tools/test $(IN) $(if $(ONLY),-- $(ONLY))

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	grep -rlIE --exclude-dir=.git --exclude-dir=target --exclude='*.rs' --exclude='*.md' '^#!.*\b(ba)?sh$$' . | xargs shellcheck
	for source in tools/*.c; do $(CC) -O2 -Wall -Wextra -Werror -c -o /dev/null $$source || exit; done
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked
	tools/lint-page
	tools/lint-python
	tools/lint-licences

# Every fault at every system call, and a million jobs: some hours. For a part: make soak ONLY=faults::soak
soak: setup
	@JOBCELL_TEST_THOROUGH=1 tools/test host systemd -- $(or $(ONLY),faults::)

# Changes the lifecycle and the verdict, one operator at a time, and fails if their tests miss a change. Needs cargo-mutants.
mutants:
	cargo mutants --package jobcell-core --file lifecycle.rs --file verdict.rs --output "$${CARGO_TARGET_DIR:-target}" \
	  --cargo-arg=--test=core -- -- lifecycle:: verdict::

LINUX_5_10 = VM="--kernel linux-image-amd64/bullseye"
LINUX_6_12 = VM="--kernel linux-image-amd64/trixie"

# The tests that lean most on the kernel, on those that `make test` leaves out, and without swap.
kernels: setup
	@$(LINUX_5_10) tools/test v2 -- run::oom::
	@$(LINUX_5_10) tools/test v2 -- run::report::the_peak
	@$(LINUX_5_10) tools/test v2 -- a_jobs_peak_leaves_out_its_hosts_memory
	@$(LINUX_5_10) tools/test v2 -- members_stay_on_the_groups_cpus
	@$(LINUX_5_10) tools/test v2 -- only_the_named_devices_can_be_opened
	@$(LINUX_5_10) tools/test v2 -- a_job_is_confined_wholly_or_not_at_all
	@$(LINUX_5_10) SWAP= tools/test v1 -- run::oom::
	@$(LINUX_5_10) tools/test systemd -- a_user_gets_limits_with_no_set_up
	@VM="--cgroups v1" tools/test systemd -- a_neighbours_quota_moves_no_job
	@$(LINUX_6_12) SWAP= tools/test v2 -- run::oom::
	@$(LINUX_6_12) tools/test systemd -- run::systemd:: --skip=daemon_reload --skip=the_machine_running_out

# For a part: make bench ONLY=launch
bench: setup
	@tools/bench $(ONLY)

# A shell beside a throw-away Nomad cluster of two clients.
nomad: setup all
	@tools/as-root env "XDG_CACHE_HOME=$${XDG_CACHE_HOME:-$$HOME/.cache}" "PATH=$$(realpath "$${CARGO_TARGET_DIR:-target}")/release:$$PATH" \
	  tools/nest tools/nomad-cluster --clients 2 bash --norc
