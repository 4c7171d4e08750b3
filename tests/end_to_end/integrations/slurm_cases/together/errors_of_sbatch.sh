echo 'echo no interpreter' >bare
: >empty
printf '#!/bin/sh\r\necho\r\n' >dos
printf '#!/bin/sh\n#SBATCH --no-such-option\n' >unknown
show sbatch bare
show sbatch empty
show sbatch dos
status sbatch missing
status sbatch unknown
show sbatch --no-such-option --wrap true
status sbatch -t soon --wrap true
status sbatch --mem=lots --wrap true
status sbatch -a 5-1 --wrap true
status sbatch -c 0 --wrap true
status sbatch --mem=1G --mem-per-cpu=1G --wrap true
status sbatch --gres=gpu:9 --wrap true
status sbatch --reservation=none --wrap true
status sbatch -w nowhere --wrap true
status sbatch --signal=NOPE@5 --wrap true
