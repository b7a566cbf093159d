// The files under operators/, each of which defines `OperatorTable NAME_operators()`. This file is included for each
// use of the list, with TENSLET_OPERATOR_FAMILY(NAME) defined.
TENSLET_OPERATOR_FAMILY(elementwise)
TENSLET_OPERATOR_FAMILY(activation)
TENSLET_OPERATOR_FAMILY(creation)
TENSLET_OPERATOR_FAMILY(random)
TENSLET_OPERATOR_FAMILY(shape)
TENSLET_OPERATOR_FAMILY(rearrangement)
TENSLET_OPERATOR_FAMILY(indexing)
TENSLET_OPERATOR_FAMILY(searching)
TENSLET_OPERATOR_FAMILY(reduction)
TENSLET_OPERATOR_FAMILY(matrix)
TENSLET_OPERATOR_FAMILY(ngram)
TENSLET_OPERATOR_FAMILY(control_flow)
