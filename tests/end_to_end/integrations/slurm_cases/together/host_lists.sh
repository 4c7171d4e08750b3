show scontrol show hostnames 'a[08-11],b,c[1,3]'
SLURM_NODELIST='gpu[1-2]' show scontrol show hostname
show scontrol show hostlist b,a1,a2,a3,a07,a08
show scontrol show hostlistsorted b,a10,a2,a9,a1
printf 'x1\nx2\n' >hosts
show scontrol show hostlist "$PWD/hosts"
scontrol show config | grep -E '^(ClusterName|JobRequeue|SelectType|SLURM_VERSION) '
scontrol ping | sed 's/ at .* is / is /'
