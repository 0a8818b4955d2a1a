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
  - Start: [tutorial.md, your-agent.md, games.md, report.md, time.md]
  - Why did it fail?: [diagnose.md, failures.md, logs.md, why.md]
  - Can I fix it?: [repair.md, diff.md, robustness.md]
  - Which steps mattered?: [effects.md, explainers.md, branch.md, statemask.md, edge.md, judging.md]
  - Can I trust it?: [safeguards.md, measurements.md, results.md]
  - Reference: [reference.md, commands.md, functions.md, performance.md, architecture.md]
