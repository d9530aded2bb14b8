# conda env create -f environment.yml, from this folder
name: vdiag
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.14
  - pip
  - pip:
      - .
