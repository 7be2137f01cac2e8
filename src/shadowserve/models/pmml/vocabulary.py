"""The PMML elements that are understood, and those that cannot change a score. Any other refuses the file."""

DESCRIPTIVE = frozenset(
    """
    Extension Header MiningBuildTask ModelStats ModelExplanation Partition Taxonomy Decisions PCovMatrix
    KohonenMap
    """.split()
)

UNDERSTOOD = frozenset(
    """
    PMML DataDictionary DataField Value Interval TransformationDictionary LocalTransformations DerivedField
    DefineFunction ParameterField MiningSchema MiningField Targets Target TargetValue Output OutputField
    ModelVerification VerificationFields VerificationField InlineTable row Array Matrix MatCell

    Constant FieldRef NormContinuous LinearNorm NormDiscrete Discretize DiscretizeBin MapValues
    FieldColumnPair Apply TextIndex TextIndexNormalization

    True False SimplePredicate SimpleSetPredicate CompoundPredicate

    MiningModel Segmentation Segment VariableWeight TreeModel Node ScoreDistribution

    RegressionModel RegressionTable NumericPredictor CategoricalPredictor PredictorTerm

    GeneralRegressionModel ParameterList Parameter FactorList CovariateList Predictor Categories Category
    PPMatrix PPCell ParamMatrix PCell BaseCumHazardTables BaselineStratum BaselineCell EventValues

    Scorecard Characteristics Characteristic Attribute ComplexPartialScore

    RuleSetModel RuleSet RuleSelectionMethod SimpleRule CompoundRule

    NeuralNetwork NeuralInputs NeuralInput NeuralLayer Neuron Con NeuralOutputs NeuralOutput

    SupportVectorMachineModel LinearKernelType PolynomialKernelType RadialBasisKernelType SigmoidKernelType
    VectorDictionary VectorFields VectorInstance REAL-SparseArray Indices REAL-Entries SupportVectorMachine
    SupportVectors SupportVector Coefficients Coefficient

    NaiveBayesModel BayesInputs BayesInput BayesOutput PairCounts TargetValueCounts TargetValueCount
    TargetValueStats TargetValueStat GaussianDistribution PoissonDistribution

    ClusteringModel ClusteringField Cluster MissingValueWeights Comparisons Covariances ComparisonMeasure
    euclidean squaredEuclidean chebychev cityBlock minkowski simpleMatching jaccard tanimoto binarySimilarity

    NearestNeighborModel TrainingInstances InstanceFields InstanceField KNNInputs KNNInput
    """.split()
)

# Vendors write attributes from later versions of the standard with "x-" in front. These are understood.
VENDOR_ATTRIBUTES = frozenset(
    """
    mathContext missingPredictionTreatment missingThreshold invalidValueReplacement baseVersion
    """.split()
)
