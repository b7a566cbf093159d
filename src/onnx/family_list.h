// The files under operators/, each of which defines `OperatorTable NAME_operators()`. This file is included for each
// use of the list, with TENSLET_OPERATOR_FAMILY(NAME) defined.
