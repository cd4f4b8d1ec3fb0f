# `make demo` simulates data/demo with `groupica simulate`, then runs this.
input:
  bids: demo
output: demo-results
preprocess:
  smoothing_fwhm: 6
  detrend: true
group_pca:
  n_components: 14  # the study has 12 networks and 2 artefacts
analysis:
  labels: demo/sourcedata/truth/networks.nii.gz
  components: networks
  dynamics: {window: 44, states: auto}
  statistics:
    formula: group + age + mean_fd
    test: [group]
    features: [fnc, maps]
