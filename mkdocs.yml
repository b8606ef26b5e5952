site_name: credax
site_description: ODE and PDE solvers in JAX, with error bars that can be believed.

nav:
  - Home: index.md
  - Solving ODEs: solving.md
  - Switches, doses and events: events.md
  - Other kinds of equation: equations.md
  - Error bars: error-bars.md
  - Accuracy on request: accuracy.md
  - Uncertain inputs: uncertain-inputs.md
  - Choosing a method: methods.md
  - Moving from SciPy and Diffrax: migrating.md
  - The method: method.md
  - Boundary value problems: bvp.md
  - PDEs: pde.md
  - The method for PDEs: pde-method.md
  - Inference: inference.md
  - Observations: observations.md
  - Fitting: fitting.md
  - Assimilation: assimilation.md
  - Gaussian processes: gp.md
  - Gaussian processes in time: gp-evolution.md
  - Few data, and many: gp-data.md
  - Priors that solve the PDE: exact-priors.md
  - Neural networks: neural.md
  - Filter, process or network: choosing.md
  - Many devices: devices.md
  - Notebooks:
      - notebooks/solve_ode.py
      - notebooks/doses.py
      - notebooks/orbit.py
      - notebooks/runge_kutta.py
      - notebooks/tractography.py
      - notebooks/pde_gallery.py
      - notebooks/heat_inference.py
      - notebooks/predator_prey.py
      - notebooks/epidemic.py
      - notebooks/heat_sensors.py
      - notebooks/dosing_population.py
      - notebooks/nile_and_co2.py
      - notebooks/lorenz96.py
      - notebooks/reaction_diffusion_filter.py
      - notebooks/processor_die.py
      - notebooks/gp_evolution.py
      - notebooks/gp_data.py
      - notebooks/exact_priors.py
      - notebooks/unknown_physics.py
  - Benchmarks: benchmarks.md
  - API: api.md
  - API of credax.gp: gp-api.md
  - API of credax.neural: neural-api.md

exclude_docs: |
  /hooks.py
  __pycache__/

theme:
  name: material
  features: [content.code.copy, navigation.sections]

hooks: [docs/hooks.py]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocs-jupyter:
      include: ["notebooks/*.py"]
      execute: true
      allow_errors: false
      cache: false # its key leaves out the library, so it would hide a broken notebook
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 2
            show_root_heading: true
            show_source: false
            separate_signature: true
