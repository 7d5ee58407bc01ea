# Read first by the shell that runs a page. $RUN is the folder for what the test keeps.
set -e -o pipefail
python -S -c 'import sitecustomize; sitecustomize.STAND_INS' # No example runs unless the default port is redirected.
terminals=()

# Starts a command that runs until it is stopped. Returns once a broker listens, or at once for anything else.
in_another_terminal() {
    local log="$RUN/terminal-${#terminals[@]}.log"
    : >"$log"
    "$@" >>"$log" 2>&1 &
    terminals+=($!)
    while [[ $2 == serve ]] && ! grep -q "listening on" "$log"; do
        kill -0 $!
        sleep 0.02
    done
}

# Stops them, last first. Each must end well.
close_terminals() {
    local index status
    for ((index = ${#terminals[@]} - 1; index >= 0; index--)); do
        # Before it has set its handler, a signal would hide a command that is about to fail.
        while kill -0 "${terminals[index]}" 2>/dev/null && ! catches_sigterm "${terminals[index]}"; do sleep 0.02; done
        kill "${terminals[index]}" 2>/dev/null || true
        status=0
        wait "${terminals[index]}" || status=$?
        ((status == 0 || status == 143))
    done
}

catches_sigterm() {
    local mask
    mask=$(sed -n 's/^SigCgt:\s*//p' "/proc/$1/status") && ((0x$mask & 1 << 14))
}

# Runs a block whose page shows an error.
expect_failure() {
    set +e
    (set -e; source "$1")
    local status=$?
    set -e
    ((status != 0)) || { echo "(this was to fail, and did not)"; return 1; }
}
