# Draws speed.svg from sizes.dat, whose lines are: latency|stream ours|ucx|tuned BYTES MICROSECONDS
set terminal svg size 900,360 font "sans,12" background "white"
set output "speed.svg"
set multiplot layout 1,2
set logscale x 2
set xrange [8:2**22]
set xtics ("8" 8, "128" 128, "2K" 2**11, "32K" 2**15, "512K" 2**19, "4M" 2**22)
set xlabel "message size (bytes)"
set grid
set key top left
set style data linespoints
set style line 1 linecolor "#0072b2" linewidth 2 pointtype 7 pointsize 0.5
set style line 2 linecolor "#d55e00" linewidth 2 pointtype 5 pointsize 0.5 dashtype 2
set style line 3 linecolor "#009e73" linewidth 2 pointtype 9 pointsize 0.5 dashtype 3
series(name) = sprintf("< grep '^%s ' sizes.dat", name)

set title "Send/receive latency, shared memory"
set ylabel "one way (us)"
set logscale y
plot series("latency ours") using 3:4 linestyle 1 title "dapl-ng", \
     series("latency ucx") using 3:4 linestyle 2 title "UCX tag\\_lat", \
     series("latency tuned") using 3:4 linestyle 3 title "the same, no rendezvous"

set title "Send/receive bandwidth, shared memory"
set ylabel "GB/s"
unset logscale y
set yrange [0:*]
plot series("stream ours") using 3:($3 / $4 / 1000) linestyle 1 title "dapl-ng", \
     series("stream ucx") using 3:($3 / $4 / 1000) linestyle 2 title "UCX tag\\_bw"
unset multiplot
