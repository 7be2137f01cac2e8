format: 1
name: pictures
version: 1
hash: sha256:a1e5a6761935d0316fc969287d63c80e3ebeb9767198f1647d248ce7e72edf97
file: model.onnx
packed: '2027-01-05T19:41:11.896476Z'
trained_until: '2020-01-01T00:00:00Z'
golden: {source: the sample, checked: 3, kept: 3, tolerance: 1.0e-05, hash: 'sha256:fa875e954141e7cc4e6b2fde6fbd76fc526047898e5e50fd5b8f008b2f1656c9'}
recipe:
  inputs:
  - {name: image, type: image}
  preprocessing: {}
  classes: [crane (0), cat, crane (2)]
  logits: true
  network:
    image:
      resize: 16
      resample: 3
      crop: [14, 14]
      rescale: 0.00392156862745098
      mean: [0.4, 0.5, 0.6]
      std: [0.2, 0.25, 0.3]
    embedding: seen
