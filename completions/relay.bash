# Made by `relay completion bash`. Do not edit.

_relay_choose() {
  local word previous="" current="" command="" flags="" profiles="" count=0
  for word in "$@"; do
    previous=$current current=$word count=$((count + 1))
    [ "$previous" = --profiles ] && profiles=$word
    [ $count -eq 1 ] && [ $# -gt 1 ] && command=$word
    [ $count -eq 2 ] && [ $# -gt 2 ] && case $command in sessions|cassette) command="$command $word" ;; esac
  done
  case $command in
    "") choices="run eval chat recipes sessions log cache exec replay cassette serve init doctor models profiles conformance trust completion" flags="--help" ;;
    "sessions") choices="list show remove rm" flags="--help" ;;
    "cassette") choices="stats diff prune merge" flags="--help" ;;
    "run")
      flags="--continue -c --raw --json --stream --no-stream --no-stdin --each --sheet --map --attach --as-shown --limit --sample --unique --jobs -j --fresh --wait --provider-batch --pack --output -o --keep --only-failed --where --html --explode --agreement --model -m --var --file -f --encoding --as-text --system --schema --extract -x --tool --mcp --yes -y --max-steps --max-output-tokens --temperature --option --allow-partial --split --quote --max-cost --dry-run --record --replay --cassette --any-model --rerun-tools --base-url --api-key-env --profiles --help"
      case $previous in
        --each|--output|-o|--html|--file|-f|--schema|--mcp|--record|--replay|--cassette|--profiles) kind="files" ;;
        --sheet|--map|--attach|--limit|--sample|--jobs|-j|--wait|--pack|--keep|--where|--explode|--agreement|--var|--encoding|--system|--max-steps|--max-output-tokens|--temperature|--option|--split|--quote|--max-cost|--base-url|--api-key-env) kind="" ;;
        --model|-m) kind="targets" ;;
        --tool) kind="tools" ;;
        *) kind="recipes" ;;
      esac ;;
    "eval")
      flags="--each --model -m --var --file -f --encoding --as-text --system --schema --extract -x --tool --mcp --yes -y --max-steps --max-output-tokens --temperature --option --allow-partial --split --quote --max-cost --expect --min --repeat --json --html --junit --sheet --map --attach --as-shown --limit --sample --unique --jobs -j --fresh --wait --provider-batch --pack --output -o --keep --dry-run --record --replay --cassette --any-model --rerun-tools --base-url --api-key-env --profiles --help"
      case $previous in
        --each|--var|--encoding|--system|--max-steps|--max-output-tokens|--temperature|--option|--split|--quote|--max-cost|--expect|--min|--repeat|--sheet|--map|--attach|--limit|--sample|--jobs|-j|--wait|--pack|--keep|--base-url|--api-key-env) kind="" ;;
        --model|-m) kind="targets" ;;
        --file|-f|--schema|--mcp|--html|--junit|--output|-o|--record|--replay|--cassette|--profiles) kind="files" ;;
        --tool) kind="tools" ;;
        *) kind="recipes" ;;
      esac ;;
    "chat")
      flags="--model -m --file -f --system --temperature --option --tool --mcp --yes -y --max-steps --continue -c --session --raw --record --replay --cassette --any-model --rerun-tools --base-url --api-key-env --profiles --help"
      case $previous in
        --model|-m) kind="targets" ;;
        --file|-f|--mcp|--record|--replay|--cassette|--profiles) kind="files" ;;
        --system|--temperature|--option|--max-steps|--base-url|--api-key-env) kind="" ;;
        --tool) kind="tools" ;;
        --session) kind="sessions" ;;
        *) kind="" ;;
      esac ;;
    "recipes")
      flags="--json --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="recipes" ;;
      esac ;;
    "sessions list")
      flags="--json --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "sessions show")
      flags="--json --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="sessions" ;;
      esac ;;
    "sessions remove")
      flags="--profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="sessions" ;;
      esac ;;
    "sessions rm")
      flags="--profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="sessions" ;;
      esac ;;
    "log")
      flags="--search --since --by -n --json --clear --profiles --help"
      case $previous in
        --search|--since|--by|-n) kind="" ;;
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "cache")
      flags="--clear --older-than --profiles --help"
      case $previous in
        --older-than) kind="" ;;
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "exec")
      flags="--record --replay --cassette --mask --record-host --allow-host --offline --ignore --strict --profiles --help"
      case $previous in
        --record|--replay|--cassette|--profiles) kind="files" ;;
        --mask|--record-host|--allow-host|--ignore) kind="" ;;
        *) kind="" ;;
      esac ;;
    "replay")
      flags="--json --plain --against --ignore-text --field --record --cassette --fresh --jobs -j --max-cost --html --base-url --api-key-env --profiles --help"
      case $previous in
        --against) kind="targets" ;;
        --field|--jobs|-j|--max-cost|--base-url|--api-key-env) kind="" ;;
        --record|--cassette|--html|--profiles) kind="files" ;;
        *) kind="files" ;;
      esac ;;
    "cassette stats")
      flags="--json --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="files" ;;
      esac ;;
    "cassette diff")
      flags="--git --by-step --ignore-text --field --json --markdown --html --profiles --help"
      case $previous in
        --git|--field) kind="" ;;
        --html|--profiles) kind="files" ;;
        *) kind="files" ;;
      esac ;;
    "cassette prune")
      flags="--mask --profiles --help"
      case $previous in
        --mask) kind="" ;;
        --profiles) kind="files" ;;
        *) kind="files" ;;
      esac ;;
    "cassette merge")
      flags="--output -o --profiles --help"
      case $previous in
        --output|-o|--profiles) kind="files" ;;
        *) kind="files" ;;
      esac ;;
    "serve")
      flags="--model -m --host --port --pass-through --control --mask --record-host --allow-host --offline --ignore --strict --record --replay --cassette --any-model --rerun-tools --base-url --api-key-env --profiles --help"
      case $previous in
        --model|-m) kind="targets" ;;
        --host|--port|--mask|--record-host|--allow-host|--ignore|--base-url|--api-key-env) kind="" ;;
        --record|--replay|--cassette|--profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "init")
      flags="--user --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "doctor")
      flags="--profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "models")
      flags="--json --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "profiles")
      flags="--default --json --profiles --help"
      case $previous in
        --default) kind="targets" ;;
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "conformance")
      flags="--quick --only --long-prompt --repeat --strict --record --json --markdown --junit --base-url --api-key-env --profiles --help"
      case $previous in
        --only|--long-prompt|--repeat|--base-url|--api-key-env) kind="" ;;
        --record|--junit|--profiles) kind="files" ;;
        *) kind="targets" ;;
      esac ;;
    "trust")
      flags="--revoke --profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="" ;;
      esac ;;
    "completion")
      flags="--profiles --help"
      case $previous in
        --profiles) kind="files" ;;
        *) kind="shells" ;;
      esac ;;
  esac
  case $current in -*) choices=$flags kind="" ;; esac
  case $kind in
    targets|recipes|tools|sessions|shells)
      choices=$(command relay --names "$kind" "$profiles" 2>/dev/null) ;;
  esac
}

_relay() {
  local choices="" kind="" typed current
  # Not COMP_WORDS, which splits PROVIDER:MODEL in three.
  read -ra typed <<<"${COMP_LINE:0:COMP_POINT}"
  [[ ${COMP_LINE:COMP_POINT-1:1} == " " ]] && typed+=("")
  current=${typed[${#typed[@]} - 1]}
  _relay_choose "${typed[@]:1}"
  COMPREPLY=()
  [[ $current == *:* ]] || COMPREPLY=($(compgen -W "$choices" -- "$current"))
  if [[ ${COMPREPLY[0]} == *: ]]; then compopt -o nospace 2>/dev/null; fi
  return 0
}
complete -o default -F _relay relay
