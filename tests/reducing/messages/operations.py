"""Every operation as users spell it in torch, and random formulas made of them."""

import torch
from torch.nn import functional

UNARY = {
    "neg": lambda x: -x,
    "abs": abs,
    "square": lambda x: x**2,
    "cube": lambda x: x**3,
    "root": lambda x: x**0.5,
    "power": lambda x: x.pow(-1.5),
    "power 0": lambda x: x**0.0,
    "power of 2": lambda x: 2**x,
    "reciprocal": torch.reciprocal,
    "sqrt": torch.sqrt,
    "rsqrt": torch.rsqrt,
    "exp": torch.exp,
    "expm1": torch.expm1,
    "log": torch.log,
    "log1p": torch.log1p,
    "sin": torch.sin,
    "cos": torch.cos,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "erfc": torch.erfc,
    "sigmoid": torch.sigmoid,
    "expit": torch.special.expit,
    "relu": torch.nn.ReLU(),
    "leaky_relu": torch.nn.LeakyReLU(0.2),
    "elu": torch.nn.ELU(1.5),
    "gelu": torch.nn.GELU(),
    "gelu by tanh": torch.nn.GELU("tanh"),
    "silu": torch.nn.SiLU(),
    "softsign": torch.nn.Softsign(),
    "softplus": torch.nn.Softplus(),
    "steep softplus": lambda x: functional.softplus(x, beta=2, threshold=3),
    "clamp": lambda x: x.clamp(-1, 0.5),
    "clamp from below": lambda x: x.clamp(min=0),
    "clamp from above": lambda x: torch.clip(x, max=1),
    "subtracted": lambda x: 1 - x,
    "divisor": lambda x: 3 / x,
    "masked": lambda x: x.masked_fill(~(x <= 0.5) & (x != 1), 2),
    "times a mask": lambda x: x * (x >= 0),
}
BINARY = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "maximum": torch.maximum,
    "minimum": torch.minimum,
    "clamp_min": lambda a, b: a.clamp(min=b),
    "clamp by arrays": lambda a, b: a.clamp(b, b * b),
    "where": lambda a, b: torch.where((a < b) | (a == 1), a, b),
}

SMOOTH = [
    *(UNARY[name] for name in ("neg", "abs", "square", "sin", "cos", "tanh", "erf", "sigmoid")),
    *(UNARY[name] for name in ("relu", "leaky_relu", "elu", "gelu", "gelu by tanh", "silu")),
    *(UNARY[name] for name in ("softplus", "clamp", "subtracted", "times a mask")),
    lambda x: (x * x + 1).log(),
    lambda x: (x * x + 0.5).sqrt(),
    lambda x: (x.abs() + 1) ** -1.5,
    lambda x: (-x * x).exp(),
    lambda x: x.sum(-1, keepdim=True).expand_as(x) / x.shape[-1],
    lambda x: x[:, :1].expand_as(x),
    lambda x: torch.stack([x[:, -1], *x[:, :-1].unbind(1)], 1),
    lambda x: torch.cat([x[..., 1:], -x[..., :1]], -1),
    lambda x: x.transpose(1, 2).tanh().transpose(1, 2),
    lambda x: (x.flatten(1) * 0.5).view(x.shape),
]
"""They stay finite, and keep the shape."""
JOINING = [
    *(BINARY[name] for name in ("add", "sub", "mul", "maximum", "minimum", "where")),
    lambda a, b: a / (b * b + 1),
    lambda a, b: a * b[..., :1],
]


def random_message(random, parameter, depth=3):
    """A function of three arrays of the shape `(edges, heads, features)`."""

    def grow(depth):
        if depth == 0:
            at = random.integers(4)
            return lambda *rows: rows[at] if at < 3 else rows[0] * parameter
        if random.random() < 0.45:
            unary, inner = SMOOTH[random.integers(len(SMOOTH))], grow(depth - 1)
            return lambda *rows: unary(inner(*rows))
        binary = JOINING[random.integers(len(JOINING))]
        left, right = grow(depth - 1), grow(random.integers(depth))
        return lambda *rows: binary(left(*rows), right(*rows))

    formula = grow(depth)
    return lambda *rows: formula(*rows) + rows[2] / 8  # No two messages tie.
