"""onnxscript rules that hold in every form, and some that do not."""

from onnxscript.rewriter.pattern import RewriteRule


def _sum_of_add(op, a, b):
    return op.ReduceSum(op.Add(a, b), _allow_other_attributes=False, _allow_other_inputs=False)


def _add_of_sums(op, a, b):
    return op.Add(op.ReduceSum(a), op.ReduceSum(b))


def _same_shape(context, a, b, **_):
    return a.shape is not None and a.shape == b.shape and all(isinstance(d, int) or d.value for d in a.shape)


def _same_if_symbolic(context, a, b, **_):
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return False
    return all(m == n or not (isinstance(m, int) or isinstance(n, int)) for m, n in zip(a.shape, b.shape, strict=True))


def _is_not_training(context, training, **_):
    """Takes what is no constant for False."""
    return training.const_value is None or not training.const_value.numpy()


def _without_a_needless_transpose(op, x, p):
    perm = list(p.as_ints())
    if x.shape.is_static() and perm[0] == 0 and [x.shape[axis] for axis in perm] == list(x.shape):
        return op.Relu(x)
    return op.Transpose(op.Relu(x), perm=p)


right_de_morgan = RewriteRule(lambda op, a, b: op.And(op.Not(a), op.Not(b)), lambda op, a, b: op.Not(op.Or(a, b)))
right_concat = RewriteRule(
    lambda op, a, b, k: op.Concat(op.Relu(a), op.Relu(b), axis=k), lambda op, a, b, k: op.Relu(op.Concat(a, b, axis=k))
)
right_neg_neg = RewriteRule(lambda op, x: op.Neg(op.Neg(x)), lambda op, x: op.Identity(x))
right_sub_neg = RewriteRule(lambda op, a, b: op.Sub(a, op.Neg(b)), lambda op, a, b: op.Add(a, b))
right_where_not = RewriteRule(lambda op, c, a, b: op.Where(op.Not(c), a, b), lambda op, c, a, b: op.Where(c, b, a))
right_sum_add = RewriteRule(_sum_of_add, _add_of_sums, _same_shape)

wrong_sum_add = RewriteRule(_sum_of_add, _add_of_sums)
wrong_symbols = RewriteRule(_sum_of_add, _add_of_sums, _same_if_symbolic)
wrong_div_add = RewriteRule(
    lambda op, a, b, c: op.Div(op.Add(a, b), c), lambda op, a, b, c: op.Add(op.Div(a, c), op.Div(b, c))
)
wrong_transposes = RewriteRule(
    lambda op, x, p: op.Transpose(op.Transpose(x, perm=p), perm=p), lambda op, x, p: op.Identity(x)
)
wrong_relu_mul = RewriteRule(lambda op, x, c: op.Relu(op.Mul(x, c)), lambda op, x, c: op.Mul(op.Relu(x), c))
wrong_dropout = RewriteRule(
    lambda op, x, ratio, training: op.Dropout(x, ratio, training), lambda op, x, **_: op.Identity(x), _is_not_training
)
wrong_if_fixed = RewriteRule(lambda op, x, p: op.Relu(op.Transpose(x, perm=p)), _without_a_needless_transpose)
wrong_at_rank_four = RewriteRule(
    lambda op, x: op.Abs(x), lambda op, x: op.Identity(x), lambda context, x: len(x.shape) == 4
)
