// ADD_TERM(sum, a) and ADD_PRODUCT(sum, a, b) add to a variable of type T. Integers wrap.

#ifndef ADD_PRODUCT
#if T_IS_COMPLEX
#define ADD_TERM(sum, a) sum = T_COMPLEX(sum.real + (a).real, sum.imag + (a).imag)
#define ADD_PRODUCT(sum, a, b)                                                 \
  sum = T_COMPLEX(fma(-(a).imag, (b).imag, fma((a).real, (b).real, sum.real)), \
                  fma((a).imag, (b).real, fma((a).real, (b).imag, sum.imag)))
#elif T_IS_FLOAT
#define ADD_TERM(sum, a) sum += (a)
#define ADD_PRODUCT(sum, a, b) sum = fma(a, b, sum)
#else
#define ADD_TERM(sum, a) sum = (T)((T_WRAPPING)sum + (T_WRAPPING)(a))
#define ADD_PRODUCT(sum, a, b) ADD_TERM(sum, (T_WRAPPING)(a) * (T_WRAPPING)(b))
#endif
#endif
