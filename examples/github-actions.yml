# Previews each pull request, and publishes each merge. Copy it to .github/workflows/site.yml, and
# set these in the repository:
#
#   SITEGATE_URL            a variable: the gateway's address
#   SITEGATE_PACKAGE        a variable: your copy of Sitegate, since no package is published. Give
#                           git+https://HOST/PATH@COMMIT, or the URL of a wheel from `pip wheel`
#   SITEGATE_PREVIEW_TOKEN  a secret: from `member add --scope preview:write --site www`
#   SITEGATE_TOKEN          a secret of the environment `production`, which only main may use:
#                           from `member add --scope sites:read --scope publish:write --site www`
name: Site

on:
  push:
    branches: [main]
  pull_request:
  # Unlike pull_request, this also runs if there are conflicts. Its job must not check out code.
  pull_request_target:
    types: [closed]

permissions:
  contents: read

env:
  SITEGATE_URL: ${{ vars.SITEGATE_URL }}
  SITEGATE_PACKAGE: ${{ vars.SITEGATE_PACKAGE }}
  PREVIEW: pr-${{ github.event.number }}

jobs:
  preview:
    # Forks and Dependabot get no secrets.
    if: >-
      github.event_name == 'pull_request'
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    concurrency:
      group: preview-${{ github.event.number }}
      cancel-in-progress: true
    steps:
      - run: pipx install "$SITEGATE_PACKAGE"
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          persist-credentials: false
      - run: npm ci && npm run build
      - name: Publish the preview
        env:
          SITEGATE_TOKEN: ${{ secrets.SITEGATE_PREVIEW_TOKEN }}
          # The title is passed as a variable, so that the shell cannot take it for a command.
          TITLE: ${{ github.event.pull_request.title }}
        run: |
          sitegate publish dist --slug www --preview "$PREVIEW" --label="${TITLE:0:200}" \
            --commit "$(git rev-parse HEAD)" --sequence "$GITHUB_RUN_NUMBER" > "$RUNNER_TEMP/link"
      # The link opens the preview for anyone. In a public repository, where even the logs are
      # public, a reviewer gets it from `sitegate previews www` or from the console.
      - name: Put its link on the pull request
        if: github.event.repository.private
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          link=$(cat "$RUNNER_TEMP/link")
          gh pr view "$NUMBER" --json comments --jq '.comments[].body' | grep -qF "$link" \
            || gh pr comment "$NUMBER" --body "Preview: $link"

  end-preview:
    if: >-
      github.event_name == 'pull_request_target'
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    # This stops the last build, which would otherwise bring the preview back.
    concurrency:
      group: preview-${{ github.event.number }}
      cancel-in-progress: true
    steps:
      - run: pipx install "$SITEGATE_PACKAGE"
      - name: End the preview, if there is one
        env:
          SITEGATE_TOKEN: ${{ secrets.SITEGATE_PREVIEW_TOKEN }}
        run: |
          sitegate previews www --delete "$PREVIEW" 2> error || { cat error; grep -qF '[NOT_FOUND]' error; }

  publish:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    steps:
      - run: pipx install "$SITEGATE_PACKAGE"
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: npm ci && npm run build
      - name: Publish the site
        env:
          SITEGATE_TOKEN: ${{ secrets.SITEGATE_TOKEN }}
        run: sitegate publish dist --slug www --sequence "$GITHUB_RUN_NUMBER"
