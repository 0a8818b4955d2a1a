site_name: whyrl
site_dir: out/site
theme:
  name: mkdocs
  highlightjs: false
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  anchors: warn
hooks:
  - scripts/site_pages.py
nav:
  - Home: index.md
  - Using it: [tutorial.md, report.md, your-agent.md, games.md, time.md, failures.md, safeguards.md]
  - Failures: [diagnose.md, diff.md, logs.md]
  - When: [effects.md, explainers.md, branch.md, statemask.md, edge.md, judging.md]
  - Why, where and repair: [why.md, robustness.md, repair.md]
  - Figures: [results.md, measurements.md, performance.md]
  - Look-up: [reference.md, commands.md, functions.md, architecture.md]
