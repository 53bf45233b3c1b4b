/* A stand-in for the six functions of libxsmm that PyFR's OpenMP backend calls: C = alpha A B + beta C, with A small
 * and constant, beta 0 or 1, and every row of B and C a whole number of 64-byte vectors. Single precision only. */
#include <stdlib.h>

#define ROWS 6 /* of C per pass, held in registers */
#define LANES 16

typedef float vector __attribute__((vector_size(64), aligned(4), may_alias));

typedef struct {
    int m, n, k, ldb, ldc, accumulate;
    float a[]; /* alpha A, with zero rows up to a multiple of ROWS */
} product;

void libxsmm_init(void) {}
void libxsmm_finalize(void) {}
unsigned long long libxsmm_timer_tick(void) { return 0; }

product *libxsmm_fsspmdm_create(int type, int m, int n, int k, int lda, int ldb, int ldc, const float *alpha,
                                const float *beta, const float *a, int hint, void *timer) {
    product *p = type == 1 ? calloc(1, sizeof(product) + sizeof(float) * (m + ROWS) * k) : NULL;
    if (!p)
        return NULL;
    *p = (product){m, n, k, ldb, ldc, *beta != 0};
    for (int i = 0; i < m; i++)
        for (int l = 0; l < k; l++)
            p->a[i * k + l] = *alpha * a[i * lda + l];
    return p;
}

void libxsmm_fsspmdm_execute(const product *p, const float *b, float *c) {
    for (int j = 0; j < p->n; j += LANES)
        for (int i = 0; i < p->m; i += ROWS) {
            vector sums[ROWS] = {{0}};
            for (int l = 0; l < p->k; l++) {
                vector row = *(const vector *)(b + l * p->ldb + j);
                for (int r = 0; r < ROWS; r++)
                    sums[r] += p->a[(i + r) * p->k + l] * row;
            }
            for (int r = 0; r < ROWS && i + r < p->m; r++) {
                vector *out = (vector *)(c + (i + r) * p->ldc + j);
                if (p->accumulate)
                    sums[r] += *out;
                *out = sums[r];
            }
        }
}

void libxsmm_fsspmdm_destroy(product *p) { free(p); }
