name: Weekly
on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:
permissions: {}

jobs:
  relock:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # the branch
      pull-requests: write
      actions: write # a pull request made with this token starts no workflow by itself
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/nox -s lock lock-kit -- --upgrade >"$RUNNER_TEMP/changes"
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if git diff --quiet; then exit 0; fi
          branch=relock-$(date +%F)-$GITHUB_RUN_NUMBER
          git switch --create "$branch"
          git -c user.name='github-actions[bot]' -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --all --message 'Upgrade the locks'
          gh auth setup-git
          git push origin "$branch"
          sed 's/^/    /' "$RUNNER_TEMP/changes" | gh pr create --head "$branch" --title 'Upgrade the locks' --body-file -
          gh workflow run tests.yml --ref "$branch"

  rebuild-and-scan:
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        target: [cpu, cuda, cuda13, xpu, ipex]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    continue-on-error: ${{ matrix.target == 'ipex' }} # frozen, with known issues
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: .github/make-room.sh
      - run: scripts/nox -s scan -- "$TARGET"
