# Previews each pull request, and publishes each merge. Copy it to .github/workflows/site.yml, and
# set these in the repository:
#
#   SITEGATE_URL            a variable: the gateway's address
#   SITEGATE_PACKAGE        a variable: what pip installs Sitegate from, such as a wheel's URL
#   SITEGATE_PREVIEW_TOKEN  a secret: from `member add --scope preview:write --site www`
#   SITEGATE_TOKEN          a secret of the environment `production`, which only main may use:
#                           from `member add --scope sites:read --scope publish:write --site www`
name: Site

on:
  push:
    branches: [main]
  pull_request:
    types: [opened, synchronize, reopened, closed]

permissions:
  contents: read

env:
  SITEGATE_URL: ${{ vars.SITEGATE_URL }}
  SITEGATE_PACKAGE: ${{ vars.SITEGATE_PACKAGE }}

jobs:
  preview:
    # A pull request from a fork gets no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    # Closing a pull request stops its last build, which would otherwise bring the preview back.
    concurrency:
      group: preview-${{ github.event.number }}
      cancel-in-progress: true
    env:
      PREVIEW: pr-${{ github.event.number }}
    steps:
      - run: pipx install "$SITEGATE_PACKAGE"
      - if: github.event.action != 'closed'
        uses: actions/checkout@v4
        with:
          persist-credentials: false
      - if: github.event.action != 'closed'
        run: npm ci && npm run build
      - if: github.event.action != 'closed'
        name: Publish the preview
        env:
          SITEGATE_TOKEN: ${{ secrets.SITEGATE_PREVIEW_TOKEN }}
          # The title is passed as a variable, so that the shell cannot take it for a command.
          TITLE: ${{ github.event.pull_request.title }}
          COMMIT: ${{ github.event.pull_request.head.sha }}
        run: |
          sitegate publish dist --slug www --preview "$PREVIEW" --label="${TITLE:0:200}" \
            --commit "$COMMIT" --sequence "$GITHUB_RUN_NUMBER" >> "$GITHUB_STEP_SUMMARY"
      - if: github.event.action == 'closed'
        name: End the preview
        continue-on-error: true # It may have ended already.
        env:
          SITEGATE_TOKEN: ${{ secrets.SITEGATE_PREVIEW_TOKEN }}
        run: sitegate previews www --delete "$PREVIEW"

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
