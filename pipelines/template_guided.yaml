# NeuroMark: each run is fitted to 53 fixed networks, so results line up across studies.
input:
  bids: fmriprep
  filter: {task: rest}
output: results/neuromark
preprocess:
  smoothing_fwhm: 6
  confounds: [motion6, cosines]
ica:
  template: neuromark_fmri_1.0  # or a path, such as an earlier result's group/components.nii.gz
analysis:
  connectivity: {despike: true, low_pass: 0.15}
  statistics: {formula: group + age + mean_fd, test: [group]}
